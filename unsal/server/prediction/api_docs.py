"""Swagger UI for an app's OpenAPI schema, with no file from another host."""

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

from unsal.server.app import DEFAULT_HEADERS

# FastAPI's page has an inline script, and Swagger UI has inline styles.
INLINE_SOURCES = "script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


def add_api_docs(app: FastAPI) -> None:
    """Serve the page at `/` and `/docs`."""
    app.mount("/static", StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> HTMLResponse:
        page = get_swagger_ui_html(
            openapi_url=f".{app.openapi_url}",
            title=app.title,
            swagger_js_url="static/swagger-ui-bundle.js",
            swagger_css_url="static/swagger-ui.css",
            swagger_favicon_url="static/favicon.png",
            swagger_ui_parameters={"tryItOutEnabled": True, "defaultModelsExpandDepth": -1, "validatorUrl": None},
        )
        page.headers["Content-Security-Policy"] = f"{DEFAULT_HEADERS['Content-Security-Policy']}; {INLINE_SOURCES}"
        return page
