"""Writing files safely, and opening those of every release."""
