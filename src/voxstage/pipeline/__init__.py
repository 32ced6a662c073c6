"""What the steps share: sources, features, extraction, training rounds, records and experiments."""
