"""Dollar amounts as the operator sees them."""

from decimal import Decimal


def exact(amount: Decimal) -> str:
    """Every digit and no exponent, for JSON."""
    return f"{amount.normalize():f}"


def dollars(amount: Decimal) -> str:
    """For people: cents, or four places where cents would hide the amount."""
    return f"${amount:,.2f}" if abs(amount) >= 1 or amount == round(amount, 2) else f"${amount:.4f}"


def is_nearly_spent(spent: Decimal, cap: Decimal) -> bool:
    """The point at which the operator is warned."""
    return spent >= cap * Decimal("0.8")
