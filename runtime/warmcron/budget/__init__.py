"""The model registry, pricing and the budget tracker."""
