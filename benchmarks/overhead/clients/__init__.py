"""Each module is a program that plays the scenario and prints what it measured."""
