"""What the daemon gives each conversation. The actor passes on to its parts only what each needs."""

import attrs

from recentd.actors.conversation.sharing import Sharing
from recentd.actors.runtime.events import Monitor
from recentd.actors.search.indexer import Indexer
from recentd.actors.summarizer.interface import Summarizer
from recentd.actors.writer.actor import Writer
from recentd.protocol.policy import Policy
from recentd.storage.store import Store


@attrs.frozen
class Services:
    default_policy: Policy
    store: Store  # for reads, in a thread; writes go through `writer`
    sharing: Sharing
    writer: Writer
    indexer: Indexer
    summarizer: Summarizer
    monitor: Monitor
