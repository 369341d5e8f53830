"""The other continuous value-based methods of the poster. Each file gives one Q and one argmax."""
