"""What is in a waveform: where the speech is, which channel has it, how good it is, and how to make it worse."""
