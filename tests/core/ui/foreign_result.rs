use a2a_cache::a2a_cached;
use axum::Json;
use axum::http::StatusCode;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Plan;

#[a2a_cached]
async fn plain() -> Json<Plan> {
    Json(Plan)
}

#[a2a_cached]
async fn fallible() -> Result<Json<Plan>, StatusCode> {
    Ok(Json(Plan))
}

fn main() {}
