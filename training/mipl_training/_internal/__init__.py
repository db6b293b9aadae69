"""Private: any of this may change in any release. docs/api.md lists what is public."""
