"""Wordle, played one letter at a time and learnt from the games of scripted players."""
