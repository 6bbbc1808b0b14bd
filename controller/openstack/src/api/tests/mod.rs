mod cloud;
mod logins;
mod requests;
