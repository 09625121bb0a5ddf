"""What an operator can ask and do. The CLI and the HTTP API both call these."""
