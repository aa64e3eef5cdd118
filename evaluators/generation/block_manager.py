"""Decides which pages of the cache hold which request's tokens. It never touches a device."""

import heapq
from collections.abc import Iterable, Sequence

from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.paged_cache import PAGE_TOKENS, pages_for

Content = tuple[int | None, tuple[int, ...]]
"""What a full page holds: these tokens, after those of that page, or at the start."""


class BlockManager:
    """A page is free, or held by requests, or idle: full, and kept for a prompt that begins so.

    Free pages are given lowest first, so that only as many are ever touched as were once needed.
    """

    def __init__(self, pages: int, most_idle: int) -> None:
        self.tables: dict[Request, list[int]] = {}
        """Each request's pages, in the order of its tokens."""
        self._most_idle = most_idle
        self._free = list(range(pages))
        self._holders = [0] * pages
        self._idle: dict[int, None] = {}
        """The least recently used first. A page always comes before the page that it follows."""
        self._pages: dict[Content, int] = {}
        self._contents: dict[int, Content] = {}

    @property
    def available(self) -> int:
        """How many pages no request holds."""
        return len(self._free) + len(self._idle)

    def lacking(self, request: Request, tokens: int) -> int:
        """How many more pages it needs for so many tokens."""
        return max(0, pages_for(tokens) - len(self.tables.get(request, ())))

    def grow(self, request: Request, tokens: int) -> None:
        """Give it pages for so many tokens. They must be available."""
        for _ in range(self.lacking(request, tokens)):
            if not self._free:
                self._evict()
            self._holders[page := heapq.heappop(self._free)] = 1
            self.tables.setdefault(request, []).append(page)

    def next_content(self, request: Request) -> Content | None:
        """What its next page will hold, if that could be shared.

        The last token never is: only computing it gives the logits that follow it.
        """
        table = self.tables.get(request, [])
        is_at_an_edge = request.cached == len(table) * PAGE_TOKENS
        is_known = request.cached + PAGE_TOKENS < len(request.tokens)
        if not (request.shares and is_at_an_edge and is_known):
            return None
        return _content(table, request.tokens, len(table))

    def reuse(self, request: Request) -> None:
        """Count as cached those of its next pages that have been computed for another."""
        if not (content := self.next_content(request)) or content not in self._pages:
            return
        page, found = content[0], []
        rest = iter(request.tokens[request.cached : -1])
        for tokens in zip(*[rest] * PAGE_TOKENS, strict=False):
            if (page := self._pages.get((page, tokens))) is None:
                break
            found.append(page)
        self._take(found)
        self.tables.setdefault(request, []).extend(found)
        request.cached += len(found) * PAGE_TOKENS

    def publish(self, request: Request, before: int) -> None:
        """Let others reuse the pages that it has filled since it had `before` tokens cached."""
        table = self.tables[request]
        filled = range(before // PAGE_TOKENS, request.cached // PAGE_TOKENS)
        for place in filled if request.shares else ():
            own, content = table[place], _content(table, request.tokens, place)
            known = table[place] = self._pages.setdefault(content, own)
            self._contents[known] = content
            if known != own:  # Another request computed it meanwhile.
                self._take([known])
                self._let_go([own])

    def release(self, request: Request) -> None:
        """Take all its pages back."""
        self._let_go(reversed(self.tables.pop(request, [])))
        while len(self._idle) > self._most_idle:
            self._evict()

    def _take(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._holders[page] += 1
            self._idle.pop(page, None)

    def _let_go(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            if page in self._contents:
                self._idle[page] = None
            else:
                heapq.heappush(self._free, page)

    def _evict(self) -> None:
        """No known page follows this one, so its number may stand for other tokens from now on."""
        page = next(iter(self._idle))
        del self._idle[page], self._pages[self._contents.pop(page)]
        heapq.heappush(self._free, page)


def _content(table: Sequence[int], tokens: Sequence[int], place: int) -> Content:
    start = place * PAGE_TOKENS
    return table[place - 1] if place else None, tuple(tokens[start : start + PAGE_TOKENS])
