"""The baseline that neither sees nor hears: what can be guessed from the question."""

from torch import nn

from cad_avqa.models.inputs import Inputs
from cad_avqa.models.network import Answer, Network
from cad_avqa.models.noise import Dropout
from cad_avqa.models.question_encoder import QuestionEncoder
from cad_avqa.models.settings import Architecture, Sizes


class QuestionOnly(Network):
    accepts = ()

    def __init__(self, settings: Architecture, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.question = QuestionEncoder(sizes.word_channels, settings.width)
        self.hidden = nn.Sequential(nn.Linear(settings.width, settings.width), nn.ReLU())
        self.dropout = Dropout(settings.dropout, "hidden")
        self.classifier = nn.Linear(settings.width, sizes.answers)

    def forward(self, inputs: Inputs) -> Answer:
        hidden = self.hidden(self.question(inputs.words, inputs.word_mask))
        return Answer(self.classifier(self.dropout(hidden, inputs.keys)))


NETWORK = QuestionOnly
