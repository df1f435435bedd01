"""What a run tells the user: means of metrics, validation and the progress bar."""
