"""The stage contract, and the code that runs stages."""
