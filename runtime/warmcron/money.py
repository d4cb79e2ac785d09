"""Dollar amounts as the operator sees them."""

from decimal import Decimal


def exact(amount: Decimal) -> str:
    """Format an amount with every digit and no exponent, for JSON."""
    return f"{amount.normalize():f}"


def dollars(amount: Decimal) -> str:
    """Format an amount for people: in cents, or to four places where cents would hide it."""
    return f"${amount:,.2f}" if abs(amount) >= 1 or amount == round(amount, 2) else f"${amount:.4f}"


def is_nearly_spent(spent: Decimal, cap: Decimal) -> bool:
    """Whether enough of a cap is spent that the operator is warned."""
    return spent >= cap * Decimal("0.8")
