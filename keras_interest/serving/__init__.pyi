from .card import read_card as read_card
from .client import Client as Client
from .exporting import export as export
