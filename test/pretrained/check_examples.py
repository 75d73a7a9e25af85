"""The programs of docs/examples/pretrained against PyTorch. `make test-pretrained` builds them first."""

import wave

import numpy as np
import pytest
import timm
import torch
import transformers
from harness import BUILD, execute
from PIL import Image, ImageDraw
from timm.data import ImageNetInfo

FOLDER = BUILD / "pretrained"


def program(name, *words, **options):
    return execute(FOLDER / name, *words, cwd=FOLDER, env={"LD_LIBRARY_PATH": ""}, **options)


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def draw_clock(width, height):
    image = Image.new("RGB", (width, height), "steelblue")
    pen, middle, radius = ImageDraw.Draw(image), complex(width, height) / 2, min(width, height) * 0.42
    pen.circle((middle.real, middle.imag), radius, "white", "black", round(radius / 12))
    marks = [(hour, 0.72, 0.86) for hour in range(12)]
    for hour, *ends in [*marks, (10, 0, 0.45), (2, 0, 0.66)]:
        points = [middle - 1j * radius * end * np.exp(2j * np.pi * hour / 12) for end in ends]
        pen.line([(point.real, point.imag) for point in points], "black", round(radius / 22))
    return image


@pytest.mark.parametrize("width, height", [(640, 427), (150, 201)])
def test_classify(tmp_path, width, height):
    image = draw_clock(width, height)
    image.save(tmp_path / "clock.ppm")
    lines = [line.split(" ", 1) for line in program("classify", tmp_path / "clock.ppm").stdout.splitlines()]

    network = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    settings = network.pretrained_cfg
    side = int(min(width, height) * settings["crop_pct"])
    left, top = (width - side) // 2, (height - side) // 2
    pixels = torch.tensor(np.array(image.crop((left, top, left + side, top + side)))).permute(2, 0, 1)[None] / 255
    pixels = torch.nn.functional.interpolate(pixels, (224, 224), mode="bicubic", antialias=True)
    mean, deviation = (torch.tensor(settings[key])[:, None, None] for key in ("mean", "std"))
    chances, classes = network((pixels - mean) / deviation)[0].softmax(0).topk(5)
    assert [label for _, label in lines] == [ImageNetInfo().index_to_description(int(k)) for k in classes]
    np.testing.assert_allclose([float(chance) for chance, _ in lines], chances, rtol=1e-4, atol=1e-5)
    assert "clock" in lines[0][1]


def test_embed():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = [
        "",
        "A cat sleeps on the sofa.",
        "Unbelievably,\tthe 3 kittens' snoring (at 45.7dB!) didn't wake_up Xqzwv.",
        f"one {'z' * 101} word is too long",
        "Compilers turn graphs into kernels; " * 20,
        "More tokens than the model has positions, antidisestablishmentarianism. " * 60,
    ]
    tokenizer, network = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
    for sentence, line in zip(sentences, program("embed", "--vectors", *sentences).stdout.splitlines(), strict=True):
        tokens = tokenizer([sentence], truncation=True, max_length=512, return_tensors="pt")
        expected = torch.nn.functional.normalize(network(**tokens).last_hidden_state.mean(1))[0]
        np.testing.assert_allclose(np.array(line.split(), float), expected, rtol=1e-4, atol=1e-5, err_msg=sentence[:40])


@pytest.mark.parametrize(
    "lines",
    [
        ["What is the capital of France?", "And that of Italy?", "Write a long story about both."],
        [
            "In 1969,  we'd  landed \t on the Moon's far-side (really!!)   12 times?  ",
            " ",
            "Répète : « naïve ½ 東京 🙂 »",
        ],
    ],
)
def test_chat(lines):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    messages = []
    for line in lines:
        messages.append({"role": "user", "content": line})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = network.generate(**prompt, max_new_tokens=24, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        text = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        messages.append({"role": "assistant", "content": text})
    answers = program("chat", 24, input="".join(f"{line}\n" for line in lines)).stdout
    assert answers == "".join(f"{message['content']}\n" for message in messages[1::2])


def test_chat_in_4_bits():
    answers = program("chat-int4", 24, input="What is the capital of France?\nAnd that of Italy?\n").stdout
    assert 0 <= answers.find("Paris") < answers.find("Rome")
    assert (FOLDER / "int4" / "chat.so").stat().st_size < 0.2 * (FOLDER / "chat.so").stat().st_size


def speak(path, text, voice="en-us", rate="16k"):
    execute("espeak-ng", "-v", voice, "-s", 140, "-w", path.with_suffix(".raw.wav"), text)
    execute("sox", "-D", path.with_suffix(".raw.wav"), "-r", rate, path)
    return path


def test_transcribe(tmp_path):
    name = "openai/whisper-tiny"
    processor = transformers.WhisperProcessor.from_pretrained(name)
    network = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    paths = [
        speak(
            tmp_path / "long.wav", "The weather is cold today, so we will stay at home and read a book about the sea."
        ),
        speak(tmp_path / "short.wav", "Good morning."),
        speak(tmp_path / "spanish.wav", "Buenos días, mañana vamos a la ciudad con los niños.", "es"),
    ]
    expected = []
    for path in paths:
        with wave.open(str(path)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        tokens = network.generate(features, task="transcribe", do_sample=False)[0]
        expected.append(processor.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))
    assert program("transcribe", *paths).stdout.splitlines() == expected
    assert "cold today" in expected[0]


def test_bad_input_is_refused(tmp_path):
    assert "byte 4 of the text is not printable ASCII" in program("embed", "café", status=1).stderr
    assert "filled the model's cache" in program("chat", input="1" * 2048, status=1).stderr
    assert "not UTF-8" in program("chat", input="café", encoding="latin-1", status=1).stderr
    assert "not a WAV file" in program("transcribe", "classify.labels", status=1).stderr
    assert "at 16 kHz" in program("transcribe", speak(tmp_path / "fast.wav", "Hello.", rate="22050"), status=1).stderr
    assert (
        "longer than 30 seconds" in program("transcribe", speak(tmp_path / "long.wav", "Hello. " * 60), status=1).stderr
    )
    assert "not a binary PPM image" in program("classify", "classify.labels", status=1).stderr
