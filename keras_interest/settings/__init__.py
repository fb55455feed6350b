"""Declares each setting once, and resolves what a user gives into typed sections."""
