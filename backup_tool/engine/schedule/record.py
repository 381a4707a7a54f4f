"""Forwards to `engine/run_record.py` until the library imports that."""

from backup_tool.engine.run_record import RunRecord

read_record = RunRecord.load
