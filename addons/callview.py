"""Adds the content views: a request as its blocks in cache order, and a reply as the message that it adds up to."""

from mitmproxy import contentviews, ctx

from addons.options import Options


class CallViews:
    name = "cacheprof_views"

    def __init__(self, options: Options) -> None:
        self._options = options

    def running(self) -> None:
        if "view" not in ctx.master.addons.lookup:
            return
        from addons.views.reply import ReplyView  # rich is slow to import, and mitmdump never needs these
        from addons.views.request import RequestView

        if RequestView.name.lower() not in contentviews.registry:
            contentviews.add(RequestView())
            contentviews.add(ReplyView(self._options))
