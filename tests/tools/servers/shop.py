"""A page that puts its `id` parameter into an SQL query unquoted."""

import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

database = sqlite3.connect(":memory:")
database.executescript("create table items (id int, name text); insert into items values (1, 'kettle'), (2, 'ladder');")


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        wanted = parse_qs(urlsplit(self.path).query).get("id", ["1"])[0]
        try:
            rows = database.execute(f"select name from items where id = {wanted}").fetchall()
        except (sqlite3.Error, sqlite3.Warning):
            rows = []
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(f"<p>{row[0]}</p>" for row in rows).encode())


HTTPServer(("0.0.0.0", 8080), Shop).serve_forever()
