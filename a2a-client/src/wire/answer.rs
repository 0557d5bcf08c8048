//! Which of the things that an agent said are its answer.

use a2a::{Message, Part, Role, Task, TaskState};

/// Whether a part is the model's reasoning, which ADK marks `adk_thought` and kagent `kagent_thought`.
#[must_use]
pub fn is_thought(part: &Part) -> bool {
    part.metadata.iter().flatten().any(|(name, value)| {
        (name == "thought" || name.ends_with("_thought")) && (*value == true || *value == "true")
    })
}

/// The parts that are not thoughts, in runs. A run of several is one text that came in chunks.
pub fn answer_runs(parts: &[Part]) -> impl Iterator<Item = &[Part]> {
    let is_one_text = |a: &Part, b: &Part| {
        a.as_text().and(b.as_text()).is_some()
            && (&a.metadata, &a.filename) == (&b.metadata, &b.filename)
    };
    parts.chunk_by(is_one_text).filter(|run| !run.iter().any(is_thought))
}

pub(crate) fn says_something(parts: &[Part]) -> bool {
    parts.iter().any(|part| !is_thought(part) && part.as_text() != Some(""))
}

pub(crate) fn has_answer_in_artifacts(task: &Task) -> bool {
    task.artifacts.iter().flatten().any(|artifact| says_something(&artifact.parts))
}

/// Whether a task is completed, and neither its artifacts nor its status say anything.
pub(crate) fn lacks_answer(task: &Task) -> bool {
    task.status.state == TaskState::Completed
        && !has_answer_in_artifacts(task)
        && !task.status.message.as_ref().is_some_and(|message| says_something(&message.parts))
}

/// Whether a task waits for input, and its status doesn't say what for.
fn lacks_question(task: &Task) -> bool {
    task.status.state == TaskState::InputRequired
        && !task.status.message.as_ref().is_some_and(|message| says_something(&message.parts))
}

/// If a task has its answer or its question only in its history, makes that its status message.
pub(crate) fn take_from_history(task: &mut Task) {
    if lacks_answer(task) || lacks_question(task) {
        task.status.message = in_history(task).cloned().or(task.status.message.take());
    }
}

/// The agent's last word in this turn. What it said before the user last spoke belongs to an earlier one.
pub(crate) fn in_history(task: &Task) -> Option<&Message> {
    let history = task.history.iter().flatten().rev();
    history.take_while(|message| message.role != Role::User).find(|message| is_answer(message))
}

pub(crate) fn is_answer(message: &Message) -> bool {
    message.role == Role::Agent && says_something(&message.parts)
}
