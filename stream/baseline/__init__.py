"""What is normal for a tenant, and how that is learned: no I/O and no clock."""
