"""Rule files, logs and exporters."""
