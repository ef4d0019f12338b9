from PIL import Image

FACES_STUDY = "data: {train: faces, validation: 0.4}\ntrial: {batch_size: 4, epochs: 2}\n"


def add_person(folder, shade=0):
    folder.mkdir(parents=True)
    for number in range(2):
        Image.new("RGB", (8, 8), (shade, number, 0)).save(folder / f"{number}.png")
