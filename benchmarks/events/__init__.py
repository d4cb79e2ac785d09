"""Webhook events, sent while their daemons are killed."""
