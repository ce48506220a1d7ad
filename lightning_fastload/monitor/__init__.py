"""Where an epoch's time went, for any loader.

The callbacks and `LoaderMonitor` drive four stages: `capture` takes times from a running loop, `measure` adds them up,
`diagnose` says what the sums mean, and `output` shows and stores that.
"""
