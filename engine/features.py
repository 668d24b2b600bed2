"""The layout of the arrays that training and serving both hand to the model."""

from schemas.event import EventType

UNKNOWN = 0  # the index of any item or attribute that the model was not trained on; also padding

CLICK = int(EventType.CLICK)
PLAY = int(EventType.PLAY)
FAVOURITE = int(EventType.FAVOURITE)
DISLIKE = int(EventType.DISLIKE)
IMPRESSION = int(EventType.IMPRESSION)

# A history's row: an event without its item.
ROW_TYPE, ROW_TIME, ROW_WATCH = range(3)
NOT_WATCHED = -1

# A token: an event of the sequence. The encoder reads the first three columns.
TOKEN_ITEM, TOKEN_TYPE, TOKEN_GAP, TOKEN_MINUTE = range(4)
TOKEN_TYPES = 4
GAP_BUCKETS = 32

# A user's running counts: one per stored event type, then these.
SHOWN_COUNTS = 5  # clicks, plays and favourites since the user's first impression
TAKE_UPS, WATCHES, LOG_WATCH_SUM = 8, 9, 10
USER_COUNTS = 11

MAX_ATTRIBUTES = 16
ITEM_STATISTICS = 10

# How the GSU describes an event that it found: relation x type x events ago x time ago.
ITSELF, NEIGHBOUR, RECENT = range(3)
CONTEXT_SHAPE = (3, TOKEN_TYPES, 12, 4)

# What the ranker is told of a candidate: of its matches, the counted transitions and its content.
MATCH_SIGNALS, TRANSITION_SIGNALS, CONTENT_SIGNALS = 5, 7, 4
SIGNALS = MATCH_SIGNALS + TRANSITION_SIGNALS + CONTENT_SIGNALS
