"""Where data, models, tasks and the loop are put together. The commands are thin shells around this."""
