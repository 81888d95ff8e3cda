"""What the study trains. Every arm gets the same schedule, chosen on the validation splits."""

from dataclasses import dataclass

TRAINING = "--learning-rate 1e-3 --schedule cosine --keep 1"
PRETRAINING = "--steps 600 --batch-size 16"
EPOCHS = {100: 8, 10: 20}
"""By the percentage of the labels."""
SEEDS = (0, 1, 2)

PLAIN = "--network.no-sound-context --network.channel-dropout 0"


@dataclass(frozen=True)
class Trial:
    name: str
    label: str
    pretrain: str | None = None
    """Flags of its pretraining, if it has any. Trials with equal flags share the run."""
    finetune: str = ""
    bed: str = "concerts"
    shards: str = "shards"
    unlabelled: str = "unlabelled"
    shares: tuple[int, ...] = (10, 100)
    seeds: tuple[int, ...] = SEEDS[:1]
    against: str | None = None
    """The trial that its difference is taken from."""


def _variant(name: str, label: str, pretrain: str = "", finetune: str = "", shards: str = "shards") -> Trial:
    return Trial(name, label, pretrain, finetune, shards=shards, against="pretrained")


def _model(name: str, label: str, finetune: str, against: str | None, bed: str = "concerts") -> Trial:
    return Trial(name, label, None, finetune, bed, shares=(100,), seeds=SEEDS, against=against)


def _vit(name: str, label: str, shards: str) -> Trial:
    return Trial(name, label, shards=shards, shares=(100,), against="vit")


HEARS = "--network.inputs audio"
TABLES = {
    "Pretraining against none": [
        Trial("scratch", "no pretraining", seeds=SEEDS),
        Trial("pretrained", "pretrained", "", seeds=SEEDS, against="scratch"),
        Trial(
            "true",
            "pretrained on true captions",
            "",
            unlabelled="true-captions",
            seeds=SEEDS,
            against="scratch",
        ),
    ],
    "Models on concerts, without pretraining": [
        _model("plain", "CAD without sound context and channel dropout", PLAIN, "scratch"),
        _model("st-avqa", "ST-AVQA", "--model st-avqa", "scratch"),
        _model("question-only", "question-only", "--model question-only", "scratch"),
    ],
    "Models on sounds": [
        _model("sound", "CAD", HEARS, None, "sounds"),
        _model(
            "sound-plain",
            "CAD without sound context and channel dropout",
            f"{HEARS} {PLAIN}",
            "sound",
            "sounds",
        ),
        _model("sound-st-avqa", "ST-AVQA", f"{HEARS} --model st-avqa", "sound", "sounds"),
        _model("sound-mwafm", "MWAFM", "--model mwafm", "sound", "sounds"),
    ],
    "What does the work": [
        _variant("int8", "int8 features in finetuning", shards="int8"),
        _variant("literal", "the literal objective", "--objective literal"),
        _variant("hidden", "cues always hidden", "--hidden-share 1"),
        _variant("no-question", "no question", "--no-questions --hidden-share 0"),
        _variant("positive-90", "90% positive pairs", "--positive-share 0.9"),
        _variant("positive-30", "30% positive pairs", "--positive-share 0.3"),
        _variant("gate", "Contextual block: gate", "--network.contextual gate"),
        _variant("no-contextual", "Contextual block: none", "--network.contextual none"),
        _variant("2-blocks", "two blocks", "--network.blocks 2"),
        _variant("4-blocks", "four blocks", "--network.blocks 4"),
        _variant("audio", "sound and question", finetune=HEARS),
        _variant("visual", "picture and question", finetune="--network.inputs visual"),
        _variant("none", "question alone", finetune="--network.inputs none"),
        _variant("st-avqa-pretrained", "ST-AVQA, pretrained", "--model st-avqa"),
    ],
    "With ViT-B/16": [
        Trial("vit", "no pretraining", shards="vit-4"),
        _vit("vit-int8", "no pretraining, int8", "vit-4-int8"),
        _vit("vit-14", "no pretraining, all 14 × 14 cells", "vit-14"),
        Trial("vit-pretrained", "pretrained", "", shards="vit-4", unlabelled="vit-unlabelled", against="vit"),
    ],
}
TRIALS = {trial.name: trial for table in TABLES.values() for trial in table}
