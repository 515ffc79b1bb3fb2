"""Teams own connections, and with them the runs, standing approvals and schedules that use those."""
