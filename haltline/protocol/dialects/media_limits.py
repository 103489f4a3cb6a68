"""Each service limits the PDFs and images in one request. None means that it states no limit."""

from msgspec import Struct, structs

_MB = 1_000_000  # the smaller reading, since few services say which they mean
_MIB = 1024 * 1024


class MediaLimits(Struct, frozen=True):
    request_bytes: int | None = None  # with every file as base64
    pdf_bytes: int | None = None  # of all PDFs together, as they are on disk
    image_bytes: int | None = None  # of one image, as base64
    image_types: tuple[str, ...] = ("image/png", "image/jpeg", "image/gif", "image/webp")
    images: int | None = None
    pixels: int | None = None  # of one image
    side: int | None = None  # of one image, in pixels
    side_among_many: tuple[int, int] | None = None  # above so many images, a side is at most this
    pages: int | None = None  # an image counts as one
    pages_by_model: tuple[tuple[str, int], ...] = ()  # a pattern to search for in the model's name, and its limit


# https://platform.claude.com/docs/en/build-with-claude/vision and …/pdf-support
CLAUDE = MediaLimits(
    request_bytes=32 * _MB,
    image_bytes=10 * _MIB,
    side=8000,
    side_among_many=(20, 2000),
    pages=600,
    pages_by_model=((r"claude-(3|haiku-4|(opus|sonnet)-4(-[015]\b|[-@]\d{8}))", 100),),  # 200,000 tokens of context
)
CLAUDE_ON = {
    "bedrock": structs.replace(CLAUDE, request_bytes=20 * _MB, image_bytes=5 * _MIB),
    "vertex": structs.replace(CLAUDE, request_bytes=30 * _MB, image_bytes=5 * _MIB),
}
# https://developers.openai.com/api/docs/guides/images-vision and …/pdf-files
OPENAI = MediaLimits(request_bytes=512 * _MB, pdf_bytes=50 * _MB, images=1500)
AZURE = structs.replace(OPENAI, image_bytes=20 * _MIB * 4 // 3)
GEMINI = MediaLimits(request_bytes=20 * _MB, pages=1000, image_types=("image/png", "image/jpeg", "image/webp"))
GROQ = MediaLimits(request_bytes=4 * _MIB, images=5, pixels=33_177_600)
LLAMA_CPP = MediaLimits(image_types=("image/png", "image/jpeg", "image/gif"))
