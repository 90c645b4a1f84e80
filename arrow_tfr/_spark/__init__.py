"""What Spark needs beyond the scan plan and the write job: its options and its types."""
