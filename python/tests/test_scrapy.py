"""Scrapy with the example duplicate filter, crawling a site on loopback."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import tamis

PAGE_COUNT = 60
TESTS_DIRECTORY = Path(__file__).parent


class Site(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), PageHandler)
        self.fetched_pages: list[int] = []


class PageHandler(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        page = int(self.path.removeprefix("/"))
        self.server.fetched_pages.append(page)
        links = [0, page, page + 1, page // 2, 7 * page + 3]
        body = "".join(f'<a href="/{link % PAGE_COUNT}">link</a>' for link in links).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site() -> Iterator[Site]:
    with Site() as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def run_crawl(site: Site, job_directory: Path, max_page_count: int = 0) -> None:
    settings = {
        "DUPEFILTER_CLASS": "scrapy_dupefilter.TamisDupeFilter",
        "JOBDIR": job_directory,
        "CLOSESPIDER_PAGECOUNT": max_page_count,
        "CONCURRENT_REQUESTS": 2,
        "DOWNLOAD_DELAY": 0,
        "LOG_LEVEL": "INFO",
        # No listening socket, and no request except for the site's pages.
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        "HTTPPROXY_ENABLED": False,
        "ROBOTSTXT_OBEY": False,
    }
    subprocess.run(
        [
            *(sys.executable, "-m", "scrapy", "runspider", TESTS_DIRECTORY / "site_spider.py"),
            *("-a", f"start_url=http://127.0.0.1:{site.server_port}/0"),
            *(f"--set={name}={value}" for name, value in settings.items()),
        ],
        env={**os.environ, "PYTHONPATH": str(TESTS_DIRECTORY.parent / "examples")},
        check=True,
    )


def test_each_page_is_fetched_once_across_restart(site: Site, tmp_path: Path) -> None:
    run_crawl(site, tmp_path, max_page_count=20)
    assert 20 <= len(site.fetched_pages) < PAGE_COUNT
    run_crawl(site, tmp_path)
    assert sorted(site.fetched_pages) == list(range(PAGE_COUNT))
    with tamis.Db(tmp_path / "requests.tamis", read_only=True) as db:
        assert len(db) == PAGE_COUNT
