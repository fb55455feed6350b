"""The folders that commands write: a finished run, and the job that leads to one."""
