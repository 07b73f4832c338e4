"""A local run listens on loopback only and sends nothing anywhere, also with Ray imported."""

import os
import socket
import sys
import threading
from ipaddress import ip_address
from pathlib import Path

import psutil

from tests.runtime.isolation import inside, ip, isolated, needs_namespaces


@needs_namespaces
def test_a_local_run_keeps_to_loopback(tmp_path):
    assert isolated("tests.runtime.test_privacy", tmp_path) == 0


def watch_a_run(folder):
    # A veth pair with both ends here is a dummy interface: routable, and leading nowhere.
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    ip("link add dummy type veth peer name end", "addr add 192.0.2.7/24 dev dummy")
    ip("link set end up", "link set dummy up")
    ip("route add default dev dummy")
    proxy = socket.create_server(("127.0.0.1", 0))
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        os.environ[name] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1,localhost"
    (home := folder / "home").mkdir()
    os.environ["HOME"] = str(home)

    import ray  # noqa: F401

    import distrl

    addresses, done = set(), threading.Event()

    def watch():
        while not done.wait(0.05):
            addresses.update(c.laddr.ip for c in psutil.net_connections() if c.laddr)

    threading.Thread(target=watch, daemon=True).start()
    settings = ["run.steps=5000", "learner.count=2", "learner.device=cpu"]
    assert distrl.train("frozenlake-dqn", settings, folder / "run")["status"] == "finished"
    done.set()

    plain = {ip_address(address.removeprefix("::ffff:")) for address in addresses}
    assert plain and all(address.is_loopback for address in plain), addresses
    assert psutil.net_io_counters(pernic=True)["dummy"].packets_sent == 0
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("192.0.2.8", 9))  # this one must count
    assert psutil.net_io_counters(pernic=True)["dummy"].packets_sent > 0
    assert not list(home.iterdir())
    proxy.setblocking(False)
    try:
        raise AssertionError(f"a web request was made: {proxy.accept()[0].recv(200)}")
    except BlockingIOError:
        pass


if __name__ == "__main__" and inside():
    watch_a_run(Path(sys.argv[1]))
