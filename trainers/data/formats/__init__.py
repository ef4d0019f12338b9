"""Readers of the published test sets."""

from trainers.data.formats.bfw import BFW
from trainers.data.formats.bin_file import BIN
from trainers.data.formats.cross_lfw import CALFW, CPLFW
from trainers.data.formats.ijb import IJB
from trainers.data.formats.ijba import IJBA
from trainers.data.formats.lfw import LFW
from trainers.data.formats.megaface import MEGAFACE
from trainers.data.formats.rfw import RFW

LAYOUTS = (BIN, RFW, LFW, CALFW, CPLFW, BFW, IJB, IJBA, MEGAFACE)
