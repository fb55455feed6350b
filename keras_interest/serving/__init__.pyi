from .card import read_card as read_card
from .client.client import Client as Client
from .exporting import export as export
from .promoting import live_run as live_run
from .promoting import promote as promote
from .replaying import Finding as Finding
from .replaying import check as check
from .repository import retire as retire
