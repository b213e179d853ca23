"""The spider that `test_scrapy.py` runs in a child process."""

from collections.abc import AsyncIterator, Iterator

from scrapy import Request, Spider
from scrapy.http import Response


class SiteSpider(Spider):
    name = "site"
    start_url: str

    async def start(self) -> AsyncIterator[Request]:
        # Requests from `start_urls` would bypass the duplicate filter.
        yield Request(self.start_url)

    def parse(self, response: Response, **kwargs: object) -> Iterator[Request]:
        yield from map(response.follow, response.css("a::attr(href)").getall())
