"""Chess without search: a network learns the values that Stockfish gives to moves."""
