"""The public functions and classes that `arrow_tfr` exports."""
