"""Rules as programs and documents."""
