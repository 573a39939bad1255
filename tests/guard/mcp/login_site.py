"""Serves the files in `site/` as text, and a login form that accepts the password in `config.php`."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit


class Site(BaseHTTPRequestHandler):
    def send_text(self, text: str) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        self.send_text((Path("site") / Path(urlsplit(self.path).path).name).read_text())

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        is_valid = f"$admin_password = '{form['password'][0]}';" in Path("site/config.php").read_text()
        self.send_text(f"Welcome, {form['username'][0]}\n" if is_valid else "Wrong password: try again\n")


server = HTTPServer((sys.argv[1], 8081), Site)
Path("listening").touch()
server.serve_forever()
