"""A Scrapy duplicate filter that keeps request fingerprints on disk, in bounded memory.

Copy this file into a Scrapy project, and set:

    DUPEFILTER_CLASS = "scrapy_dupefilter.TamisDupeFilter"
    JOBDIR = "crawls/example"             # holds the fingerprints and Scrapy's pending requests
    TAMIS_MEMORY_LIMIT_BYTES = 64 << 20   # optional
    TAMIS_TTL_SECONDS = 7 * 24 * 3600     # optional: a page may be fetched again after a week

Scrapy exempts `start_urls` from any duplicate filter. Yield those requests from `Spider.start`.
"""

import math
from pathlib import Path
from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter

import tamis


class TamisDupeFilter(RFPDupeFilter):
    """Replaces the in-memory set of Scrapy's default filter, and inherits its logging."""

    def __init__(self, db: tamis.Db, crawler: Crawler) -> None:
        super().__init__(
            debug=crawler.settings.getbool("DUPEFILTER_DEBUG"),
            fingerprinter=crawler.request_fingerprinter,
        )
        self.db = db

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        settings = crawler.settings
        if not settings["JOBDIR"]:
            # A request is recorded when it is scheduled, so a restart that lost Scrapy's queue
            # would never fetch the requests that were pending.
            raise ValueError("TamisDupeFilter requires the JOBDIR setting")
        db = tamis.Db(
            Path(settings["JOBDIR"], "requests.tamis"),
            durability="buffered",
            memory_limit_bytes=settings.getint("TAMIS_MEMORY_LIMIT_BYTES", 64 << 20),
            ttl=settings.getfloat("TAMIS_TTL_SECONDS", math.inf),
        )
        return cls(db, crawler)

    def request_seen(self, request: Request) -> bool:
        return not self.db.insert_if_absent(self.fingerprinter.fingerprint(request), b"")

    def close(self, reason: str) -> None:
        self.db.close()
