//! What signals do to a run.

use std::{io, process, time::Duration};

use super::control::Control;

/// From now on Ctrl-C, SIGTERM and SIGHUP call [`Control::stop`]. It must be called within a tokio
/// runtime.
pub fn stop_on_signals(control: &Control) -> io::Result<()> {
    const INTERRUPTED: i32 = 130;
    for mut signal in stopping_signals()? {
        let control = control.clone();
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                control.stop();
                if control.stops() > 1 {
                    // The process is gone by then, unless a pipe or a disk is stuck.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    process::exit(INTERRUPTED);
                }
            }
        });
    }
    Ok(())
}

#[cfg(unix)]
fn stopping_signals() -> io::Result<Vec<tokio::signal::unix::Signal>> {
    use tokio::signal::unix::{SignalKind, signal};

    // Once handled, a limit on file sizes fails a write like a full disk, and kills nothing.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    // SAFETY: `sigaction` is plain data for which zeros are valid, and with no new action the
    // call only writes the current one into it.
    let is_under_nohup = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    let hangup = (!is_under_nohup).then(SignalKind::hangup);
    [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup).map(signal).collect()
}

#[cfg(windows)]
fn stopping_signals() -> io::Result<Vec<tokio::signal::windows::CtrlC>> {
    Ok(vec![tokio::signal::windows::ctrl_c()?])
}
