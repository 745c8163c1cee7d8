"""Searches on a cluster that `ray up` started. Importing this loads neither Ray nor pydantic."""

from paretune.cluster.service import SearchSummary, fetch, logs, searches, stop, submit

__all__ = ["SearchSummary", "fetch", "logs", "searches", "stop", "submit"]
