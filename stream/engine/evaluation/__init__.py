"""How well `surprise` finds what labels call surprising."""
