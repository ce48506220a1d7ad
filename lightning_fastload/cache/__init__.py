"""Everything that is kept on disk between runs.

Each cache is a `CacheFolder` under its own `Rules`. The folder locks, keeps the budget and clears. `blobs`, `indexes`,
`mapped` and `objects` only say how an entry is written and read.
"""
