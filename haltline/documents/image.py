"""An image's true type and size come from its bytes, whatever its name says."""

import io

from PIL import Image, UnidentifiedImageError

from haltline.documents.document import MAX_PIXELS, Document, broken, too_large, unreadable

FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]
Image.MAX_IMAGE_PIXELS = None  # our own limit is lower, and its refusal gives the size


def read(data: bytes) -> Document:
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise too_large(f"has {width:,} by {height:,} pixels", f"{MAX_PIXELS:,} in all", "Scale it down.")
            if image.format == "PNG":
                image.verify()  # its checksums
            elif image.format != "WEBP":  # opening has checked a WebP's length, and decoding takes 16 bytes a pixel
                image.draft(None, (1, 1))  # a JPEG is then decoded at a small scale, which is quicker
                image.load()
            name = "jpeg" if image.format == "MPO" else str(image.format).lower()  # a camera's JPEG with a preview
    except UnidentifiedImageError:
        reason = "is damaged, or is not a PNG, JPEG, GIF or WebP image. Save it as one of those."
        raise unreadable(reason) from None
    except (OSError, SyntaxError):
        raise broken("is cut short or damaged") from None
    return Document("image", f"image/{name}", width=width, height=height)
