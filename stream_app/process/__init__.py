"""What every process needs: its log, its tasks, and the kinds of failure."""
