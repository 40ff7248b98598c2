"""Rule files and exporters."""
