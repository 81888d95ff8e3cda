import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from cad_avqa.encoders.fetch import has_tags, sound_rate
from cad_avqa.encoders.settings import PRESETS
from cad_avqa.encoders.sound import load_sound
from cad_avqa.encoders.weights import locate
from cad_avqa.errors import UserError
from tests.support.checkpoints import write_ast


def seconds(rate):
    """A tone over faint noise, loud noise, and silence."""
    noise = np.random.default_rng(1).normal(size=(2, rate))
    tone = np.sin(2 * np.pi * 660 * np.arange(rate) / rate)
    return np.stack([0.4 * tone + 0.02 * noise[0], 0.3 * noise[1], np.zeros(rate)]).astype(np.float32)


def assert_same(ours, theirs):
    """Equal, to a thousandth of how much the different sounds' features differ."""
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs[0] - theirs[1]).max())


def test_cnn14_equals_its_authors_network(cnn14, cpu):
    name, authors = cnn14
    encoder = load_sound(name, cpu, "fp32")
    expected = authors(torch.from_numpy(seconds(32000)))
    features = encoder(seconds(encoder.rate))
    assert_same(features, expected["embedding"])
    assert_same(encoder.tags(features), expected["clipwise_output"])
    assert has_tags(name)
    assert (len(encoder.tag_names), encoder.tag_names[137]) == (527, "Music")


def test_vggish_equals_the_pytorch_port(tmp_path, cpu):
    from torchvggish import torchvggish, waveform_to_examples

    torch.manual_seed(0)
    port = torchvggish.VGG(torchvggish.make_layers(), postprocess=False)
    file = tmp_path / "vggish-10086976.pth"
    torch.save(port.state_dict(), file)
    encoder = load_sound(str(file), cpu, "fp32")
    file.unlink()  # 290 MB
    patches = torch.cat([waveform_to_examples(second, 16000) for second in seconds(16000)])
    assert_same(encoder(seconds(encoder.rate)), port(patches))
    assert encoder.tag_names == []


def test_whisper_equals_the_first_layer_of_a_whisper_built_for_one_second(small):
    folder = locate(PRESETS["small"].sound)
    whole = transformers.WhisperModel.from_pretrained(folder).encoder
    whole.config.max_source_positions = 50
    whole.embed_positions = torch.nn.Embedding.from_pretrained(whole.embed_positions.weight[:50])
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder, chunk_length=1)
    spectra = extractor(list(seconds(16000)), sampling_rate=16000, max_length=16000, return_tensors="pt")
    layers = whole(spectra.input_features, output_hidden_states=True).hidden_states
    assert_same(small.sound(seconds(16000)), layers[1].mean(1))
    assert not has_tags(PRESETS["small"].sound)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_ast_equals_the_whole_model_attending_to_its_first_second(tmp_path, cpu):
    whole = write_ast(tmp_path)
    spectra = transformers.ASTFeatureExtractor()(
        list(seconds(16000)), sampling_rate=16000, return_tensors="pt"
    )
    first_second = (torch.arange(12 * 101) % 101 < 9).tolist()
    mask = torch.tensor([[True, True, *first_second]] * 3)
    expected = whole.audio_spectrogram_transformer(spectra.input_values, attention_mask=mask).pooler_output
    encoder = load_sound(str(tmp_path), cpu, "fp32")
    features = encoder(seconds(sound_rate(str(tmp_path))))
    assert_same(features, expected)
    assert_same(encoder.tags(features), whole.classifier(expected).sigmoid())
    assert has_tags(str(tmp_path))


def test_a_checkpoint_cannot_run_code(tmp_path, cpu):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"model": Touches()}, tmp_path / "sound.pth")
    with pytest.raises(UserError, match="unsafe to load"):
        load_sound(str(tmp_path / "sound.pth"), cpu)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("fault", ["empty", "cut", "text", "another network", "a layer missing"])
def test_a_bad_checkpoint_is_named_in_one_line(fault, cnn14, tmp_path, cpu):
    file = tmp_path / "sound.pth"
    state = copy.copy(cnn14[1].state_dict())
    del state["fc1.bias"]
    torch.save(state if fault == "a layer missing" else {"weight": torch.ones(1)}, file)
    content = {"empty": b"", "cut": Path(cnn14[0]).read_bytes()[:100_000], "text": b"<html>Not found</html>"}
    file.write_bytes(content.get(fault, file.read_bytes()))
    with pytest.raises(UserError, match=rf"\A{file} is not a Cnn14.*\Z"):
        load_sound(str(file), cpu)
