"""The built-in digest as a summariser. Nothing leaves the machine."""

from recentd.actors.compaction.digest import digest
from recentd.actors.runtime.threads import compute
from recentd.actors.summarizer.interface import JobProgress, SummaryInput


class DigestSummarizer:
    description = "built-in digest"
    local = True
    batch_tokens = 100_000

    async def summarize(self, assignment: SummaryInput, work: JobProgress) -> str:
        work.attempts += 1
        size = len(assignment.memo) + sum(len(entry.message) for entry in assignment.entries)
        return await compute(size, lambda: digest(assignment.memo, assignment.entries, assignment.max_tokens))
